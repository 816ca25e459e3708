"""ROOT's −ln L of a RooWorkspace or an HS3 file at some points. `against_root.py` runs this.

It reads a request as JSON from its input, and prints a line with the values after "RESULT".
"""

import json
import sys

import ROOT

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
ROOT.gErrorIgnoreLevel = ROOT.kFatal
ROOT.gSystem.Load("libHiggsAnalysisCombinedLimit")
# RooFit's default of 1e-7 is not met on densities with kinks.
ROOT.RooAbsReal.defaultIntegratorConfig().setEpsRel(1e-10)
ROOT.RooAbsReal.defaultIntegratorConfig().setEpsAbs(1e-40)

request = json.load(sys.stdin)
if request["file"].endswith(".json"):
    space = ROOT.RooWorkspace("w")
    ROOT.RooJSONFactoryWSTool(space).importJSON(request["file"])
else:
    file = ROOT.TFile(request["file"])
    names = [key.GetName() for key in file.GetListOfKeys() if key.GetClassName() == "RooWorkspace"]
    space = file.Get("combined" if "combined" in names else names[0])
options = {"EvalBackend": "legacy"}
configurations = [o for o in space.allGenericObjects() if o.InheritsFrom("RooStats::ModelConfig")]
configuration = space.obj("ModelConfig") or next(iter(configurations), None)
if configuration and configuration.GetGlobalObservables():
    options["GlobalObservables"] = configuration.GetGlobalObservables()
if configuration and configuration.GetExternalConstraints():
    options["ExternalConstraints"] = configuration.GetExternalConstraints()
pdf = space.pdf(request["distribution"]) if request.get("distribution") else configuration.GetPdf()
names = [request.get("data"), "obsData", "data_obs", "combData", space.allData().back().GetName()]
data = next(space.data(name) for name in names if name and space.data(name))
if request.get("mass") and space.var("MH"):
    space.var("MH").removeRange()
    space.var("MH").setVal(request["mass"])
nll, values = pdf.createNLL(data, **options), []
for point in request["points"]:
    for name, value in point.items():
        if category := space.cat(name):
            category.setIndex(int(value))
        elif variable := space.var(name):
            # muhat takes autoMCStats' counts as factors.
            unit = space.function(f"{name}_prod") and space.var(f"{name}_In")
            variable.setVal(value * unit.getVal() if unit else value)
    values.append(nll.getVal())
print("RESULT", json.dumps(values))
