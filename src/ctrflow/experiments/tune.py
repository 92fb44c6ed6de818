"""Search the settings with Optuna, or sweep one of them. Only validation rows are looked at."""

import time
from collections.abc import Callable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from ctrflow.config.loading import Key, changed, parse_key
from ctrflow.config.project import Project
from ctrflow.errors import UsageError
from ctrflow.files import file_hash, fingerprint, write_json
from ctrflow.orchestration.pipeline import bring_up_to
from ctrflow.report.plots import save, sweep_plot
from ctrflow.stages.train import load_job
from ctrflow.training.loop import RunState
from ctrflow.training.planning import MODEL_KEYS, Plan, first_plan
from ctrflow.training.search import run_trial, search_and_distill

# The paper's own sweeps.
SWEEPS: dict[str, tuple[str, list[Any]]] = {
    "activation": ("model.activation", ["relu", "tanh"]),
    "dropout": ("model.dropout", [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
    "width": ("model.hidden", [[width] * 3 for width in (100, 200, 400, 800)]),
    "depth": ("model.hidden", [[400] * depth for depth in (1, 3, 5, 7)]),
    "shape": ("model.hidden", [[200, 200, 200], [100, 200, 300], [300, 200, 100], [150, 300, 150]]),
}


def _as_params(plan: Plan) -> dict[str, Any]:
    """Optuna's choices are plain values, so the layers' widths are written as 256-128."""
    return plan.values() | {"hidden": "-".join(map(str, plan.architecture.hidden))}


def _from_params(params: dict[str, Any]) -> dict[str, Any]:
    if "hidden" not in params:
        return params
    return params | {"hidden": tuple(map(int, params["hidden"].split("-")))}


def _space(plan: Plan) -> dict[str, BaseDistribution]:
    start = _as_params(plan)

    def around(key: str, factor: float) -> BaseDistribution:
        return FloatDistribution(start[key] / factor, start[key] * factor, log=True)

    def among(key: str, *choices: Any) -> BaseDistribution:
        return CategoricalDistribution(list(dict.fromkeys([start[key], *choices])))

    of_training = {
        "learning_rate": around("learning_rate", 4),
        "table_learning_rate": around("table_learning_rate", 5),
        "table_decay": around("table_decay", 8) if start["table_decay"] else among("table_decay", 0.1, 0.3, 1.0),
    }
    of_model = {
        "embedding_dim": among("embedding_dim", 6, 10, 16, 32),
        "dropout": FloatDistribution(0, max(0.5, start["dropout"])),
        "batch_norm": among("batch_norm", True, False),
        "hidden": among("hidden", "64-32", "256-128", "400-400-400"),
    }
    tuned = plan.architecture.model_class.tuned
    return of_training | {key: distribution for key, distribution in of_model.items() if key in tuned}


def _open_study(project: Project, plan: Plan) -> optuna.Study:
    """A study of the same data, code and starting settings is resumed."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    inputs = project.validated, project.encoded / "info.json", project.code / "train"
    study = optuna.create_study(
        study_name=fingerprint(plan.values(), [file_hash(path) for path in inputs]),
        storage=optuna.storages.JournalStorage(JournalFileBackend(str(project.state / "tune.log"))),
        load_if_exists=True,
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3),
    )
    # A seed that moves with the trial count, or a resumed study would repeat its first trials.
    study.sampler = optuna.samplers.TPESampler(seed=plan.recipe.seed + len(study.trials), n_startup_trials=6)
    return study


def tune(project: Project, seconds: float, trials: int | None, say: Callable[[str], None]) -> dict[Key, Any]:
    """Returns the best settings so far."""
    bring_up_to(project, "encode")
    job = load_job(project, warm=False)
    plan = first_plan(job, project.settings.model, project.settings.train)
    space = _space(plan)
    deadline = time.monotonic() + seconds
    study = _open_study(project, plan)

    def attempt(may_prune: bool) -> None:
        trial = study.ask(space)

        def on_validation(state: RunState) -> None:
            trial.report(state.best.valid_logloss, len(state.history))
            if may_prune and (trial.should_prune() or time.monotonic() > deadline):
                raise optuna.TrialPruned

        try:
            loss = run_trial(job, plan.changed(**_from_params(trial.params)), on_validation).loss
        except (optuna.TrialPruned, UsageError):  # The second is a trial that diverged or does not fit.
            study.tell(trial, state=TrialState.PRUNED)
            if not may_prune:
                raise
            say(f"Trial {trial.number}: pruned")
        else:
            study.tell(trial, loss)
            say(f"Trial {trial.number}: validation logloss {loss:.5f}; the best is {study.best_value:.5f}")

    last_trial = len(study.trials) + trials if trials else float("inf")
    if not study.get_trials(states=[TrialState.COMPLETE]):
        # The present settings always run to their end, so that there is a best trial.
        study.enqueue_trial({key: _as_params(plan)[key] for key in space})
        attempt(may_prune=False)
    while time.monotonic() < deadline and len(study.trials) < last_trial:
        attempt(may_prune=True)

    best = {key: list(value) if key == "hidden" else value for key, value in _from_params(study.best_params).items()}
    write_json(project.report("tune"), {"trials": len(study.trials), "valid_logloss": study.best_value, "best": best})
    return {("model" if key in MODEL_KEYS else "train", key): value for key, value in best.items()}


def is_no_worse(project: Project, changes: dict[Key, Any], say: Callable[[str], None]) -> bool:
    """Trials are single runs. Where the train stage would search and distil, both settings are put through that."""
    job = load_job(project, warm=False)
    present = project.settings
    if first_plan(job, present.model, present.train).search_trials == 1:
        return True
    losses = {}
    for name, settings in (("present", present), ("tuned", changed(present, changes))):
        losses[name] = search_and_distill(job, settings.model, settings.train, lambda trial: None)[0].loss
        say(f"Trained in full, the {name} settings give a validation logloss of {losses[name]:.5f}.")
    return losses["tuned"] <= losses["present"]


def sweep(project: Project, setting: str, values: list[Any] | None, say: Callable[[str], None]) -> dict[Key, Any]:
    dotted, usual = SWEEPS.get(setting) or next((pair for pair in SWEEPS.values() if pair[0] == setting), (setting, []))
    key = parse_key(dotted)
    values = values or usual
    if key[0] not in ("model", "train") or not values:
        raise UsageError(f"--sweep takes one of {', '.join(SWEEPS)}, or a key under model or train with --values.")
    variants = [changed(project.settings, {key: value}) for value in values]
    bring_up_to(project, "encode")
    job = load_job(project, warm=False)
    points = []
    for value, settings in zip(values, variants, strict=True):
        best = run_trial(job, first_plan(job, settings.model, settings.train)).state.best
        points.append({"value": value, "auc": best.valid_auc, "logloss": best.valid_logloss})
        say(f"{dotted} = {value}: validation AUC {best.valid_auc:.4f}, logloss {best.valid_logloss:.4f}")
    write_json(project.report("sweep"), {"setting": dotted, "points": points})
    save(sweep_plot(dotted, points), project.reports / "sweep.png")
    return {key: min(points, key=lambda point: point["logloss"])["value"]}
