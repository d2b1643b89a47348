"""Experiment.assign"""

from armwise.api.base import Located, Out
from armwise.api.result import Schedule
from armwise.errors import ArmwiseError


class Assigning(Located):
    def assign(self, *, out: Out = None, force: bool = False) -> Schedule:
        """Draw a switchback's schedule, and write it to `out` if that is given.

        An existing file is replaced only if the new schedule extends it, or with `force`.
        """
        if self.design != "switchback":
            raise ArmwiseError(f'assign is not supported yet for design = "{self.design}".')
        from armwise.common.outputs import output_path
        from armwise.switchback.assign import assign, save

        windows = assign(self, self._folder)
        if out is not None:
            save(windows, self, output_path(out, self, self._folder), force)
        return Schedule(**vars(windows))
