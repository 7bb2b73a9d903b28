"""Which measurements make up each group. A module is imported only if it runs: peers load slowly.

A measurement is a function of the report, a daemon and a TCP client of it. One that has workloads
listed here also takes those of them that are wanted.
"""

from tests.bench.workloads import ATARI, MASSIVE, OF_SLICES, OF_TRANSITIONS, SAC

GROUPS = {
    "slices": {"batches.slices": OF_SLICES},
    "transitions": {"batches.transitions": OF_TRANSITIONS},
    "reverb": {"versus_reverb.reverb": OF_SLICES},
    "learning": {
        "learning.priority_updates": (SAC, MASSIVE, ATARI),
        "learning.lockstep": (SAC,),
        "learning.prioritized_slices": (),
        "learning.write_back": (),
        "learning.tensordict": (),
    },
    "writing": {"writing.append": (), "writing.extend": (), "writing.vector_append": (MASSIVE,)},
    "stalls": {"stalls.stalls": ()},
    "durability": {
        "durability.durable_extend": (),
        "durability.checkpoint": (),
        "durability.recovery": (),
    },
    "compression": {"compression.compression": ()},
    "scale": {"scale.scale": (), "crowds.writers": (), "distance.distance": ()},
    "operating": {"operating.shards": (), "operating.metrics": ()},
    "memory": {"memory.memory": OF_SLICES},
    "growth": {"growth.growth": ()},
    "mixed": {"crowds.mixed": ()},
}
