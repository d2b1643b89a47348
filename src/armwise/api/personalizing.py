"""Experiment.policy"""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from armwise.api.base import EventTables, Located, Out, Progress
from armwise.api.origin import recorded
from armwise.api.policies import Advisor, PolicyView
from armwise.errors import ArmwiseError
from armwise.text import counted, quoted


class Personalizing(Located):
    @recorded("policy")
    def policy(
        self,
        data: object = None,
        *,
        metric: str | None = None,
        models: object = None,
        unlaunched: bool = False,
        always: bool = False,
        out: Out = None,
        score: object = None,
        confirm: Out = None,
        events: EventTables = None,
        progress: Progress = None,
    ) -> PolicyView:
        """Learn who should get which policy, and measure what that is worth.

        `models` lists names and scikit-learn regressors. `out` takes the recommendations for the
        experiment's units, or for the table `score`. `confirm` takes the experiment file of the
        confirming test. `progress` is called with the share that is done.
        """
        from armwise.io.overwrite import SETTINGS, output_path
        from armwise.policy.learn import Request, personalize, study_for
        from armwise.policy.recommendations import new_units, recommendations_output
        from armwise.policy.verdict import write_confirming_test
        from armwise.reduce.features import columns_for

        inputs, settings = self._inputs(events, source=data), self.personalization
        tables = self._other_files(*inputs.given.values(), score)
        if out is not None:
            output_path(out, recommendations_output(self), self, inputs.home, tables)
        elif score is not None:
            raise ArmwiseError("score needs out, the file to write to, such as --out new.csv.")
        test = confirm and output_path(confirm, SETTINGS, self, inputs.home)
        request = Request(
            metric or settings.metric,
            _as_list(models) or settings.models,
            unlaunched or settings.unlaunched,
            always or settings.always,
            progress or (lambda share: None),
        )
        study, target = study_for(inputs, request)
        # Learning is slow, so a fault in the table to score is found before it.
        with (
            nullcontext()
            if score is None
            else new_units(self.data, columns_for(study.features), score)
        ) as scored:
            result, recommender, everyone = personalize(inputs, study, target, request)
            advisor, notes = Advisor(recommender, everyone, inputs.home, tables), list(result.notes)
            if out is not None:
                count, on_units = advisor.write(scored or everyone(), out)
                units = counted(count, "unit")
                notes += [*on_units, f"Wrote {result.recommended} for {units} to {quoted(out)}."]
        if isinstance(test, Path):
            notes.append(write_confirming_test(self, inputs.home, result, test))
        return PolicyView(replace(result, notes=tuple(notes)), advisor)


def _as_list(models: object) -> list[object]:
    if isinstance(models, str):
        return [name.strip() for name in models.split(",")]
    return list(models) if isinstance(models, list | tuple) else [] if models is None else [models]
