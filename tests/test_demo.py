import matplotlib.pyplot as plt
import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf

from probreg.demo import anes96, china_smoking, run_demo


def test_the_labels_match_the_codebook():
    data = anes96()
    assert data.vote.value_counts().to_dict() == {"Clinton": 551, "Dole": 393}
    for_dole = (data.vote == "Dole").groupby(data.party, observed=True).mean()
    assert for_dole["Strong Democrat"] < 0.05 < 0.9 < for_dole["Strong Republican"]


def test_the_demo_prints_statsmodels_ratios_and_saves_both_plots(capsys, tmp_path):
    run_demo(plot=tmp_path / "forest.png")
    printed = capsys.readouterr().out
    data = anes96().drop(columns="party").assign(vote=lambda d: (d.vote == "Dole").astype(int))
    fit = smf.logit("vote ~ " + " + ".join(data.columns[1:]), data).fit(disp=0)
    for term, (lower, upper) in np.exp(fit.conf_int()).iloc[1:].iterrows():
        assert f"{np.exp(fit.params[term]):.2f} ({lower:.2f}, {upper:.2f})" in printed
    assert "Strong Republican vs Strong Democrat" in printed
    counts = china_smoking().assign(others=lambda rows: rows.people - rows.smokers)
    tables = [rows[["others", "smokers"]].to_numpy() for _, rows in counts.groupby("city")]
    mantel_haenszel = sm.stats.StratifiedTable(tables).oddsratio_pooled
    row = next(line for line in printed.splitlines() if line.startswith("lung_cancer"))
    assert abs(float(row.split()[1]) - mantel_haenszel) < 0.02
    assert "city (8 groups)" in printed
    assert max(len(line) for line in printed.splitlines() if str(tmp_path) not in line) <= 80
    for name in ("forest.png", "forest-party.png"):
        assert plt.imread(tmp_path / name).std() > 0
