"""The tags that Pawl sets in MLflow, and reads back."""

PARENT = "mlflow.parentRunId"
NOTE = "mlflow.note.content"

# Of runs and attempts.
INPUT = "pawl.input"
"""Also of registry versions, for their base."""
REASON = "pawl.reason"

# Of runs.
CODE = "pawl.code"
DEVICE = "pawl.device"
FOLDER = "pawl.folder"
OUTPUT = "pawl.output"
PRECISION = "pawl.precision"
RECIPE = "pawl.recipe"
"""Also of registry versions."""
RELEASE = "pawl.release"
VERSION = "pawl.version."

# Of attempts.
ATTEMPT = "pawl.attempt"
CACHED = "pawl.cached"
CANDIDATE = "pawl.candidate"
STAGE = "pawl.stage"
STATUS = "pawl.status"

# Of logged models.
ACCEPTED = "pawl.accepted"
DIGEST = "pawl.digest"
"""Also of registry versions."""
ORIGIN = "pawl.origin"
"""Also of runs, for their base."""
WEIGHTS = "pawl.has_weights"

# Of registry versions.
ALIAS = "pawl.alias"
DISPLACED = "pawl.displaced"
"""The version that held the alias before."""
FORCED = "pawl.forced"
RELEASED_BY = "pawl.released_by"
ROLLED_BACK = "pawl.rolled_back"
TRAINED_BY = "pawl.trained_by"
WITHOUT = "pawl.without"
"""The stages that were rolled back and passed over."""
