"""Made-up patients at three sites, and a linear model fitted on them in this process."""

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import save_file

from peerd.aggregation.newton.derivatives import Derivatives
from peerd.aggregation.newton.fit import advance
from peerd.data.examples import Site
from peerd.inference.coefficients import coefficients_of
from peerd.store.checkpoints import StoredModel
from peerd.task.linear import Design
from peerd.task.parse import parse_task
from peerd.training.newton import NewtonTrainer

OUTCOMES = {
    "logistic": 'label = "ill"\nclasses = [0, 1]',
    "linear": 'label = "level"',
    "cox": 'time = "days"\nevent = "died"',
}
NUMERIC = ["age", "tiny", "huge"]
WARDS = ["a", "b", "c"]


def patients(rows=450, seed=0):
    """The scales of `tiny`, `age` and `huge` are a million apart. Many times are tied."""
    rng = np.random.default_rng(seed)
    site, ward, normal = np.arange(rows) % 3, rng.integers(3, size=rows), rng.normal(size=(3, rows))
    score = np.array([0.8, -0.5, 0.3]) @ normal + 0.6 * (ward == 1)
    days = np.ceil(rng.exponential(8 * (1 + site) * np.exp(-score)))
    censored = rng.integers(1, 40, rows)
    columns = {"age": 60 + 10 * normal[0], "tiny": 1e-5 * normal[1], "huge": 1e8 + 1e7 * normal[2]}
    columns |= {"site": site, "ward": np.array(WARDS)[ward]}
    columns["ill"] = (rng.logistic(size=rows) < score).astype(int)
    columns["level"] = 1e6 + 50 * (score + rng.normal(size=rows))
    columns |= {"days": np.minimum(days, censored), "died": (days <= censored).astype(int)}
    return pd.DataFrame(columns)


def write_sites(frame, folder):
    paths = {f"site{site}": folder / f"site{site}.csv" for site in sorted(set(frame.site))}
    for path, (_, rows) in zip(paths.values(), frame.groupby("site"), strict=True):
        rows.to_csv(path, index=False)
    return paths


def fit_task(family, numeric=NUMERIC, wards=WARDS, model='kind = "linear"', training="rounds = 40"):
    return (
        f'name = "fit"\n[data]\nkind = "table"\n{OUTCOMES[family]}\nnumeric = {numeric}\n'
        f"categorical = {{ ward = {wards} }}\nvalidation_split = 0\n"
        f"[model]\n{model}\n[training]\n{training}\n"
    )


def fit_sites(text, frame, folder):
    """The coefficients, with the sites' sums added in the clear."""
    task = parse_task(text, "task.toml")
    sites = [NewtonTrainer(task, Site(), p, n) for n, p in write_sites(frame, folder).items()]
    statistics = np.sum([site.statistics for site in sites], axis=0).tolist()
    design = Design.of(task)
    fit, point, number = None, np.zeros(design.size), 0
    while number < task.training.rounds and not (fit and fit.finished):
        for site in sites:
            site.use_statistics(statistics)
            site.model.coefficients.data = torch.from_numpy(point)
            list(site.train_round(number))
        totals = Derivatives.read(np.sum([site.sums for site in sites], axis=0), design.size)
        (fit, point), number = advance(design, fit, point, totals), number + 1
    save_file({"coefficients": point, **fit.tensors()}, file := folder / "model.safetensors")
    return coefficients_of(StoredModel(task, text, 1, number, "", file, statistics, {}))


def design_of(frame, numeric=NUMERIC):
    """The pooled inputs, built apart from peerd and under its names."""
    inputs = frame[numeric].fillna(frame[numeric].mean())
    for ward in sorted(frame.ward.dropna().unique())[1:]:
        inputs[f"ward = {ward}"] = (frame.ward == ward) * 1.0
    for column in (*numeric, "ward"):
        if frame[column].isna().any():
            inputs[f"{column} is missing"] = frame[column].isna() * 1.0
    return inputs


def pooled_fit(family, frame, inputs, outcome=None):
    """statsmodels' estimate, standard error and interval of each term, in a table."""
    import statsmodels.api as sm

    if family != "cox":
        inputs = inputs.assign(**{"(intercept)": 1.0})
    sizes = inputs.abs().max()  # statsmodels itself loses digits if the scales differ
    if family == "cox":
        model = sm.PHReg(frame.days, inputs / sizes, frame.died, strata=frame.site, ties="efron")
        result = model.fit()
    elif family == "linear":
        result = sm.OLS(frame[outcome or "level"], inputs / sizes).fit()
    else:
        result = sm.Logit(frame[outcome or "ill"], inputs / sizes).fit(disp=False)
    table = np.column_stack([result.params, result.bse, result.conf_int()])
    return pd.DataFrame(table, inputs.columns, ["estimate", "error", "low", "high"]).div(sizes, 0)


def distance(terms, pooled):
    """The largest difference of any figure, in standard errors. The terms must be the same."""
    ours = {t.name: [t.estimate, t.standard_error, *t.interval] for t in terms if t.interval}
    assert ours.keys() == set(pooled.index)
    return max((row - ours[name]).abs().max() / row.error for name, row in pooled.iterrows())
