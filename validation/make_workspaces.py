"""Write tests/data/roofit: a small model for each class, a few datacards, and ROOT's −ln L of each.

Run it with the Python of a ROOT installation that has Combine. It does not import muhat.
"""

import json
import os
import subprocess
from array import array
from pathlib import Path

import numpy as np
import ROOT

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "roofit"
# In RooFit's factory language, where <3> is a new parameter that starts at 3.
PEAK, TAILS, TURN_ON = "<125>,<6>", "<1.2>,<3>,<1.6>,<4>", "<112>,<9>"
MODELS = [
    f"RooGaussian(x,{PEAK})",
    f"RooBifurGauss(x,{PEAK},<9>)",
    f"RooCBShape(x,{PEAK},<1.2>,<3>)",
    f"RooCBShape(x,{PEAK},<-1.2>,<3>)",
    f"RooCrystalBall(x,{PEAK},<8>,{TAILS})",
    f"RooCrystalBall(x,{PEAK},<1.2>,<3>,true)",
    f"RooBreitWigner(x,{PEAK})",
    f"RooVoigtian(x,{PEAK},<3>)",
    f"RooJohnson(x,{PEAK},<0.4>,<1.3>)",
    "RooLandau(x,<110>,<6>)",
    "RooArgusBG(x,<170>,<-3>,<0.7>)",
    "RooExponential(x,<-0.03>)",
    "RooPolynomial(x,{<0.01>,<0.0002>})",
    "RooPolynomial(x,{<2>,<0.01>},0)",
    "RooChebychev(x,{<-0.4>,<0.2>,<0.1>})",
    "RooBernstein(x,{<1>,<0.4>,<0.7>})",
    "RooPowerSum(x,{<1>,<0.01>},{<-1.5>,<-0.5>})",
    "RooLegacyExpPoly(x,{<-0.02>,<-0.00005>})",
    "RooLognormal(x,<125>,<1.1>)",
    "RooGamma(x,<3>,<9>,<90>)",
    "RooChiSquarePdf(x,<125>)",
    "RooDstD0BG(x,<95>,<20>,<-2>,<0.1>)",
    f"RooNovosibirsk(x,{PEAK},<-0.1>)",
    "EXPR('(@0>120 ? exp(-@0/@1) : exp(-120/@1))*TMath::Power(@0,1./2)',x,<30>)",
    f"SUM(<0.3>*RooGaussian(x,{PEAK}),RooUniform(x))",
    f"SUM(<25>*RooGaussian(x,{PEAK}),<40>*RooExponential(x,<-0.03>))",
    f"RSUM(<0.3>*RooGaussian(x,{PEAK}),<0.5>*RooExponential(x,<-0.03>),RooUniform(x))",
    "RooExtendPdf(RooExponential(x,<-0.03>),prod(<8>,<7>))",
    "PROD(RooExponential(x,<-0.03>),RooGaussian(y,<1>,<2>))",
    "PROD(RooGaussian(x,RooPolyVar(y,{<120>,<3>}),<9>)|y,RooExponential(y,<-0.5>))",
    f"PROD(RooExponential(x,<-0.03>),RooGaussian(x,{PEAK}))",
    "RooEffProd(RooExponential(x,<-0.03>),expr('1-exp((90-@0)/@1)',x,<15>))",
    "ASUM(<0.4>*expr('@0/100',x),expr('exp(-@0/@1)',x,<90>))",
    "RooGaussian(x,sum(<100>,RooLinearVar(<12>,<2>,<1>)),<8>)",
    "RooDecay(y,<1.5>,RooGaussModel(y,<0.1>,<0.3>),SingleSided)",
    "RooDecay(y,<1.5>,RooTruthModel(y),DoubleSided)",
    "RooDecay(y,<1.5>,AddModel({RooGaussModel(y,<0.1>,<0.3>),RooGaussModel(y,<0.2>,<1>)},<0.6>),"
    "SingleSided)",
    "RooHistPdf(x,template)",
    "RooHistPdf(x,template,1)",
    "RooHistPdf(x,template,2)",
    "RooKeysPdf(x,events)",
    "RooGaussian(x,<125>,prod(<6>,AsymPow(<0.8>,<1.3>,<0.3>)))",
    f"RooCB(x,{PEAK},<1.2>,<3>,<0.05>)",
    *(f"{name}(x,{PEAK},{TAILS})" for name in ("RooDoubleCB", "RooDoubleCBFast")),
    f"RooDoubleCrystalBall(x,{PEAK},{TAILS})",
    "RooStepBernstein(x,<-0.1>,{<1>,<0.4>,<0.7>})",
    "RooGaussStepBernstein(x,<0.5>,<3>,<104>,{<1>,<0.4>,<0.7>})",
    *(f"{name}(x,<-3>)" for name in ("RooPower", "RooPowerLaw", "RooPowPdf")),
    "RooWrapperPdf(RooPowerFunction(x,<-3>))",
    "RooPowerLawPdf(x,<-1.2>)",
    "RooExpPdf(x,<-0.03>)",
    "RooSumTwoExpPdf(x,<-0.1>,<-0.02>,<0.3>)",
    "RooSumTwoPowerLawPdf(x,<-1.5>,<-3>,<0.3>)",
    "RooModZPdf(x,<0.01>)",
    f"GaussExp(x,{PEAK},<1.1>)",
    "RooFermi(x,<115>,<7>)",
    "RooRelBW(x,<125>,<12>,<1>)",
    "RooBWRunPdf(x,<125>,<12>)",
    "RooLevelledExp(x,<20>,<0.1>,<90>,<0.01>)",
    f"RooErfPdf(x,{TURN_ON})",
    f"RooErfExpPdf(x,<-0.03>,{TURN_ON})",
    f"RooErfPowPdf(x,<-3>,{TURN_ON})",
    f"RooErfPow2Pdf(x,<3>,<0.1>,{TURN_ON})",
    f"RooErfPowExpPdf(x,<30>,<0.1>,{TURN_ON})",
    f"RooAlpha4ErfPowPdf(x,<-3>,{TURN_ON},<-2>,<100>,<20>)",
    f"RooAlpha4ErfPow2Pdf(x,<3>,<0.1>,{TURN_ON},<2>,<0.2>,<100>,<20>)",
    f"RooAlpha4ErfPowExpPdf(x,<30>,<0.1>,{TURN_ON},<20>,<0.2>,<100>,<20>)",
    f"RooAlpha4GausExpPdf(x,<-0.01>,{PEAK},<-0.005>,<135>,<12>)",
    "RooAlpha4ExpNPdf(x,<-0.03>,<100>,<-0.01>,<40>)",
    "RooAlpha4ExpTailPdf(x,<20>,<0.1>,<40>,<0.2>)",
    "RooPow2Pdf(x,<3>,<0.1>)",
    "RooQCDPdf(x,<9>,<3>,<0.1>)",
    "RooPowerExpPdf(x,<-0.05>,<3>)",
    "RooExpNPdf(x,<-0.03>,<100>)",
    "RooExpTailPdf(x,<20>,<0.1>)",
    "Roo2ExpPdf(x,<-0.03>,<-0.02>,<0.3>)",
    f"RooGausExpPdf(x,<-0.01>,{PEAK})",
    "RooBukinPdf(x,<125>,<9>,<0.1>,<-0.1>,<-0.1>)",  # muhat does not know it
]
# Their own integrals are not those of their curves.
MISNORMALISED = ("RooStepBernstein", "RooKeysPdf", "RooHistPdf")
HEAD = "imax 1\njmax 1\nkmax *\n{shapes}\nbin a\nobservation -1\n"
HEAD += "bin a a\nprocess sig bkg\nprocess 0 1\n"
IN_SPACE = "shapes * * shapes.root w:$PROCESS w:$PROCESS_$SYSTEMATIC\n"
CARDS = {
    "envelope": HEAD.format(shapes=IN_SPACE + "shapes bkg * shapes.root w:envelope")
    + "rate 8 1\nlumi lnN 1.1 -\nshift param 0.1 -0.5/+0.8\nindex discrete\n",
    "functions": HEAD.format(shapes=IN_SPACE + "shapes bkg * shapes.root w:smooth")
    + "rate 8 50\nshift param 0 1\nlumi lnN 1.1 -\nefficiency rateParam a sig shapes.root:w\n"
    "k extArg 1.1 [0,3]\nscale rateParam a bkg @0*@0 k\nlink constr lumi-shift 0.7\n",
    "bins": HEAD.format(
        shapes="shapes * * shapes.root w:$PROCESS\nshapes bkg * shapes.root w:bins\n"
        "shapes sig * shapes.root w:$KIND w:$KIND_$SYSTEMATIC"
    )
    + "rate -1 1\ntilt shape 1 -\n",
    "table": HEAD.format(
        shapes="shapes * * shapes.csv $CHANNEL:$PROCESS:nominal,sum_w:sum_ww "
        "$CHANNEL:$PROCESS:$SYSTEMATIC,sum_w:sum_ww"
    )
    + "rate -1 -1\ntilt shape 1 -\n* autoMCStats 10\n",
    "maps": HEAD.format(shapes=IN_SPACE + "shapes bkg * shapes.root w:smooth") + "rate 8 50\n",
}
MAPS = ["map=.*/bkg:b[1,0,3]", 'map=.*/sig:s=expr;;s("@0*@0/@1",g[1.2,0,5],b)']
OPTIONS = {
    "bins": ["--keyword-value", "KIND=peak"],
    "maps": ["-P", "HiggsAnalysis.CombinedLimit.PhysicsModel:multiSignalModel"]
    + [word for text in MAPS for word in ("--PO", text)],
}
TABLE = {
    "data_obs:nominal": [31, 18, 6],
    "bkg:nominal": [28, 15, 3],
    "sig:nominal": [1, 4, 2],
    "sig:tiltUp": [0.8, 4.1, 2.6],
    "sig:tiltDown": [1.3, 3.8, 1.7],
}


def changes(pdf, data, **options):
    """Some points near the start, and the change in −ln L from there."""
    nll, generator = pdf.createNLL(data, EvalBackend="legacy", **options), np.random.default_rng(1)
    free = [p for p in pdf.getParameters(data) if not p.isConstant() and hasattr(p, "setVal")]
    start, first, found = {p.GetName(): p.getVal() for p in free}, nll.getVal(), []
    for _ in range(2):
        point = {}
        for p in free:
            value = start[p.GetName()]
            p.setVal(value + (0.02 * value or 0.5) * generator.normal())
            point[p.GetName()] = float(f"{p.getVal():.6g}")
            p.setVal(point[p.GetName()])
        found.append([point, nll.getVal() - first])
    for p in free:
        p.setVal(start[p.GetName()])
    return found


def histogram(space, name, contents):
    bins = ROOT.RooDataHist(name, "", [space["x"]])
    for b, content in enumerate(contents):
        bins.get(b)
        bins.set(b, content, content**0.5)
    space.Import(bins)
    return bins


def workspace():
    space = ROOT.RooWorkspace("w")
    space.factory("x[100,160]").setBins(6)
    return space


def classes():
    space, generator, found = workspace(), np.random.default_rng(2), {}
    x, y = space["x"], space.factory("y[-1,6]")
    columns = {"x": generator.uniform(104, 158, 40), "y": generator.uniform(0.1, 4, 40)}
    space.Import(ROOT.RooDataSet.from_numpy(columns, [x, y], name="events"))
    histogram(space, "template", [30, 22, 19, 11, 9, 4])
    for k, model in enumerate(MODELS):
        pieces = model.replace("@0>120", "@0 GT 120").replace(">", "<").split("<")
        pieces[1::2] = (f"p{k}_{j}[{v},-1000,1000]" for j, v in enumerate(pieces[1::2]))
        kind, _, rest = "".join(pieces).replace(" GT ", ">").partition("(")
        if kind in ("RooHistPdf", "RooKeysPdf"):  # mixed, to give it a parameter
            kind, rest = "SUM", f"f{k}[0.8,0,1]*{kind}({rest},RooUniform(x))"
        if pdf := space.factory(f"{kind}::m{k}({rest}"):
            for part in pdf.getComponents():
                part.forceNumInt(part.ClassName() in MISNORMALISED)
            found[f"m{k}"] = {"model": model, "changes": changes(pdf, space.data("events"))}
        else:
            raise RuntimeError(model)
    space.writeToFile("classes.root")
    return found


def card_inputs():
    space = workspace()
    for text in (
        "RooGaussian::sig(x,expr::mean('125+2*@0',shift[0,-5,5]),9)",
        "RooExponential::smooth(x,slope[-0.03,-1,0])",
        "RooPower::steep(x,power[-3,-10,0])",
        "RooChebychev::curved(x,{c1[-0.6,-1,1],c2[0.1,-1,1]})",
        "envelope_norm[60,0,500]",
        "expr::efficiency('0.9+0.05*@0',shift)",
    ):
        space.factory(text)
    pdfs = ROOT.RooArgList(*(space[name] for name in ("smooth", "steep", "curved")))
    index = ROOT.RooCategory("index", "")
    space.Import(ROOT.RooMultiPdf("envelope", "", index, pdfs), RecycleConflictNodes=True)
    histogram(space, "data_obs", [18, 14, 15, 9, 5, 4])
    for name, tilt in (("peak", 0), ("peak_tiltUp", 0.3), ("peak_tiltDown", -0.2)):
        histogram(space, name, np.array([0.2, 1, 3, 2, 1, 0.1]) * np.linspace(1, 1 + tilt, 6))
    contents = ROOT.RooArgList(*(space.factory(f"n{b}[{17 - 2 * b},0,100]") for b in range(6)))
    axis = ROOT.TH1D("axis", "", 6, array("d", range(100, 161, 10)))
    for part in (
        ROOT.RooParametricHist("bins", "", space["x"], contents, axis),
        ROOT.RooAddition("bins_norm", "", contents),
    ):
        space.Import(part, RecycleConflictNodes=True)
    space.writeToFile("shapes.root")
    rows = [
        f"a,{key.replace(':', ',')},{b},{value},{value / 2}"
        for key, values in TABLE.items()
        for b, value in enumerate(values)
    ]
    header = "channel,process,systematic,bin,sum_w,sum_ww"
    Path("shapes.csv").write_text("\n".join([header, *rows, ""]))


def cards():
    card_inputs()
    found = {}
    for name, text in CARDS.items():
        Path(f"{name}.txt").write_text(text)
        subprocess.run(["text2workspace.py", f"{name}.txt", *OPTIONS.get(name, ())], check=True)
        file = ROOT.TFile(f"{name}.root")
        space = file.Get("w")
        auxiliary = space.obj("ModelConfig").GetGlobalObservables()
        options = {"GlobalObservables": auxiliary} if auxiliary else {}
        found[name] = changes(space.pdf("model_s"), space.data("data_obs"), **options)
        for point, _ in found[name]:  # muhat takes autoMCStats' counts as factors
            for count in filter(lambda own: space.function(f"{own}_prod"), point):
                point[count] /= space.var(f"{count}_In").getVal()
    return found


if __name__ == "__main__":
    ROOT.gSystem.Load("libHiggsAnalysisCombinedLimit")
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    ROOT.RooAbsReal.defaultIntegratorConfig().setEpsRel(1e-11)
    ROOT.RooAbsReal.defaultIntegratorConfig().setEpsAbs(1e-40)
    os.environ["PANDAS_FUTURE_INFER_STRING"] = "0"  # Combine reads tables as pandas 2 did
    os.chdir(FOLDER)
    values = {"root": ROOT.gROOT.GetVersion(), "classes": classes(), "cards": cards(), "maps": MAPS}
    Path("root.json").write_text(json.dumps(values) + "\n")
