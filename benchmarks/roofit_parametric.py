"""Draw events with RooFit, and time its fits and toys. parametric.py runs this with ROOT's Python.

python roofit_parametric.py JOB.json RESULT.npz
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import ROOT
from timing import best_time

MODELS = {
    "mass-time": (
        "m[5100,5600]", "t[-0.5,12]", "GaussModel::res(t,bias[0],tres)",
        "CrystalBall::peak(m,mean,sigma,aL[1.6],nL[3],aR[2],nR[5])",
        "Decay::sig_t(t,tau,res,SingleSided)", "Decay::bkg_t(t,tau_b,res,SingleSided)",
        "Exponential::comb(m,slope)", "PROD::sig(peak,sig_t)", "PROD::bkg(comb,bkg_t)",
        "SUM::model(n_sig*sig,n_bkg*bkg)",
    ),
    "categories": (
        "m[5100,5600]", "cat[one=0,two=1]", "prod::s1(bf,k1[300])", "prod::s2(bf,k2[180])",
        "Johnson::peak1(m,mean,lam,gam[0.2],del[1.8])", "ArgusBG::part(m,m0[5200],c[-8])",
        "Chebychev::comb1(m,{a1,a2})", "Voigtian::peak2(m,mean,width[5],sig2)",
        "Bernstein::comb2(m,{b0[1],b1,b2})", "SUM::m1(s1*peak1,np*part,nb1*comb1)",
        "SUM::m2(s2*peak2,nb2*comb2)", "SIMUL::model(cat,one=m1,two=m2)",
    ),
    "landau": (
        "x[-5,40]", "Landau::lan(x,ml,sl)", "Gaussian::g(x,mg[0],sg)", "FCONV::conv(x,lan,g)",
        "Uniform::flat(x)", "SUM::model(n*conv,nb*flat)",
    ),
}  # fmt: skip

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
job = json.loads(Path(sys.argv[1]).read_text())
space, parameters = ROOT.RooWorkspace(), job["parameters"]
for name, (truth, _, low, high) in parameters.items():
    space.factory(f"{name}[{truth},{low},{high}]")
for line in MODELS[job["model"]]:
    space.factory(line)
if job["model"] == "landau":
    space["x"].setBins(10_000, "cache")
    space["conv"].setBufferFraction(0.5)
pdf, observables = space["model"], {space[name] for name in job["observables"]}


def start_at(column):
    for name, values in parameters.items():
        space[name].setVal(values[column])
        space[name].removeError()


def minimised(nll, errors):
    minimiser = ROOT.RooMinimizer(nll)
    minimiser.setPrintLevel(-1)
    minimiser.setStrategy(0)
    minimiser.setOffsetting(True)
    minimiser.minimize("Minuit2", "migrad")
    if errors:
        minimiser.hesse()


def fit(nll):
    start_at(1)
    minimised(nll, True)


def toy():
    start_at(0)
    minimised(pdf.createNLL(pdf.generate(observables, Extended=True), EvalBackend="cpu"), False)


data, seconds, found = pdf.generate(observables, Extended=True), {}, {}
# Generating the code is left out, and a model that it cannot express has only the cpu back end.
for backend in ("codegen", "cpu"):
    try:
        likelihood = pdf.createNLL(data, EvalBackend=backend)
    except Exception:
        continue
    seconds[backend] = best_time(lambda nll=likelihood: fit(nll), 2.0)
found = {f"fit_{name}": [space[name].getVal(), space[name].getError()] for name in parameters}
if job["toys"]:
    toy()
    begun = time.perf_counter()
    for _ in range(job["toys"]):
        toy()
    seconds["toy"] = (time.perf_counter() - begun) / job["toys"]
if job["model"] == "categories":  # to_numpy does not take a data set that is split by category
    rows = [
        (row.getRealValue("m"), row.getCatIndex("cat"))
        for row in map(data.get, range(data.numEntries()))
    ]
    events = dict(zip(("m", "cat"), np.transpose(rows), strict=True))
else:
    events = {str(name): values for name, values in data.to_numpy().items()}
np.savez(sys.argv[2], seconds=json.dumps(seconds), **found, **events)
