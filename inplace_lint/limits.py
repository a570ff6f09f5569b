"""The limits that can end the analysis of some code early. They count steps, so every machine gives the same results.

A step is a statement, a call, an op, or a little work on guards. Bounds that cost only precision, such as the longest
text that is followed, stand beside the code that they bound.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace


class Limits(Struct, frozen=True, kw_only=True):
    program_steps: int = 56_000
    """For a script or a training function: enough for a large model to be built and to run on three passes.

    Below this, real trainers lose findings and errors become warnings.
    """

    model_steps: int = 24_000
    """For a model or a loss, which runs once or twice."""

    function_steps: int = 6_000
    """For any other function. Only its own suspects and the calls around them matter."""

    trial_steps: int = 30_000
    """For learning a procedure's summary, once for the whole project: a framework's set-up can be long."""

    helper_trial_steps: int = 10_000
    """The same for one that takes tensors. Far fewer of those turn out to be harmless."""

    exact_factor: int = 2
    """How much more an entry point gets when it runs again without summaries, to check a hazard."""

    reserve: float = 0.5
    """The share of its steps that a run gets on top, once it has to hurry, to reach its backward and what follows."""

    hurried_call_steps: int = 150
    """What a call that does not lead to training may take in a hurry: enough for a property or a small helper."""

    idle_steps: int = 1_000
    """What a call may take without a tracked op, if it is given no module or graph and shows no sign of making one."""

    setup_steps: int = 8_000
    """The same for any other call, since models and trainers often begin by reading their settings."""

    steps_per_question: int = 40
    """What each open test adds to those two. A call that keeps guessing gives a result that tells little."""

    worn_steps: int = 800
    """What a call of a function in another file may take without a new statement, and still be followed again."""

    thorough_steps: int = 2_000
    """Until a run has taken these, it follows every call again, however often it has seen it."""

    exact_thorough_steps: int = 16_000
    """The same for a run that checks a hazard."""

    repeated_steps: int = 600
    """What a loop's later passes may take without coming to a new statement."""

    hops: int = 2
    """How many calls away a sign of training or of tensors counts. Further off, nearly all code shows one."""

    call_depth: int = 120
    """Deeper calls are a runaway: real stacks of wrappers stay under half of this."""

    recursion_rounds: int = 16
    """For a recursion that known arguments steer, such as a U-Net that builds its inner levels."""

    alternatives: int = 32
    """Of one value, such as a model that a name chooses. Each costs a run of the code that uses it."""

    registry_modules: int = 150
    """Searched for the one that fills a registry. Each has to be parsed."""

    configurations: int = 3
    """Of one class. Projects have hundreds of config files that differ only in their numbers."""

    def times(self, factor: int) -> Limits:
        """With more steps for each entry point."""
        return replace(
            self,
            program_steps=factor * self.program_steps,
            model_steps=factor * self.model_steps,
            function_steps=factor * self.function_steps,
        )
