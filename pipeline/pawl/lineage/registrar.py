"""A run's dealings with the registry, which cannot wait in an outbox: a release is judged against its present state."""

from dataclasses import dataclass

from tenacity import Retrying, retry_if_not_exception_type, stop_after_delay, wait_fixed

from pawl.errors import StageError
from pawl.lineage.courier import PATIENCE_SECONDS, Courier
from pawl.lineage.passwords import without_password
from pawl.lineage.records import Record
from pawl.lineage.versions import Claim, Version, Versions
from pawl.store.workspace import Workspace

NEXT_MOVE = "Run the same command again when it works: nothing is trained twice."


@dataclass(frozen=True)
class Registrar:
    workspace: Workspace
    versions: Versions
    run: Record
    courier: Courier

    def release(self, digest: str, claim: Claim, holder: Version | None, forced: bool) -> Version | None:
        """Move the alias if `holder` still has it, and return who has it then. Raises `StageError` if that fails."""
        versions = self.versions

        def attempt() -> Version | None:
            with self.workspace.lock("release"):
                if not forced and (bad := versions.rolled_back(claim, digest)):
                    raise StageError(
                        f"This model is made as {bad.uri} was, and that was rolled back. "
                        "Change the data or the stages, or overrule that with `pawl release --force`."
                    )
                if versions.holder(claim.name, claim.alias) == holder:
                    versions.release(versions.models.accepted(digest, self.run), claim)
                return versions.holder(claim.name, claim.alias)

        if not self.courier.caught_up():
            raise StageError(f"MLflow is out of reach. {NEXT_MOVE}")
        again = retry_if_not_exception_type((StageError, KeyboardInterrupt))
        try:
            return Retrying(retry=again, stop=stop_after_delay(PATIENCE_SECONDS), wait=wait_fixed(1), reraise=True)(
                attempt
            )
        except StageError:
            raise
        except Exception as error:  # Those of MLflow's artifact stores share no root.
            reason = without_password(str(error))
            raise StageError(f"MLflow failed before it confirmed the release: {reason} {NEXT_MOVE}") from None
