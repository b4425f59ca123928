"""An Optuna study with a device for each trial, which stops bad trials early."""

import tempfile

import optuna

import pjrt_bridge as pb


def train(trial: optuna.Trial) -> float:
    rate, weight = trial.suggest_categorical("rate", [0.1, 0.5, 2.0]), 0.0
    for step in range(10):
        weight -= rate * 2 * (weight - 3)
        trial.report((weight - 3) ** 2, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return (weight - 3) ** 2


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, pb.DevicePool("cpu", devices=3) as pool:
        study = optuna.create_study(
            storage=f"sqlite:///{directory}/study.db",
            pruner=optuna.pruners.ThresholdPruner(upper=100),
        )
        for rate in (0.1, 0.5, 2.0):
            study.enqueue_trial({"rate": rate})
        study.optimize(lambda trial: pool.submit(train, trial).result(), n_trials=3, n_jobs=3)
        print(study.best_params, sorted(trial.state.name for trial in study.trials))
