"""The learner's two replay buffers, and the readers that fill them from the store."""

from dataclasses import dataclass

from mentee.core.messages import SampleResult
from mentee.replay.buffer.readers import ExperienceReader, ExpertReader
from mentee.replay.store.base import ChunkStore


@dataclass
class Buffers:
    """The buffer of demonstrations, and that of the agent's own experience. A run may have either, both or neither."""

    expert: ExpertReader | None = None
    experience: ExperienceReader | None = None

    def sync(self, batch: SampleResult) -> None:
        """Read what is new in the store. Off-policy rollouts travel through it, so they join their batch here."""
        if self.expert:
            self.expert.take_additions()
        if self.experience:
            batch.rollouts = self.experience.pull()

    def rotate_demonstrations(self) -> None:
        """Swap other demonstrations into the buffer as it is sampled, if it cannot hold them all."""
        if self.expert:
            self.expert.rotate()

    def connect(self, store: ChunkStore) -> None:
        """Go on reading from a store that replaces a lost one."""
        for reader in filter(None, (self.expert, self.experience)):
            reader.store = store

    def sizes(self) -> dict[str, int]:
        """Return the number of steps in each buffer, by the name of its metric."""
        readers = {"expert_steps": self.expert, "replay_steps": self.experience}
        return {name: reader.buffer.steps for name, reader in readers.items() if reader}
