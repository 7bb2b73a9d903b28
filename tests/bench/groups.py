"""Which measurements make up each group. A module is imported only if it runs: peers load slowly.

A measurement is a function of the report, a daemon and a TCP client of it. One that has workloads
listed here also takes those of them that are wanted.
"""

from tests.bench.workloads import ATARI, LATENT, MASSIVE, OF_SLICES, OF_TRANSITIONS, SAC, VECTOR

USUAL = {
    "slices": {"batches.slices": OF_SLICES},
    "transitions": {"batches.transitions": OF_TRANSITIONS},
    "reverb": {"versus_reverb.reverb": OF_SLICES},
    "ray": {"versus_ray.ray": OF_SLICES + OF_TRANSITIONS},
    "learning": {
        "learning.priority_updates": (SAC, MASSIVE, ATARI),
        "learning.lockstep": (SAC,),
        "learning.prioritized_slices": (),
        "learning.write_back": (),
        "learning.tensordict": (),
        "adapter.overhead": (),
    },
    "cpu": {
        "cpu.learner": OF_SLICES + OF_TRANSITIONS,
        "cpu.actor": (LATENT,),
        "cpu.prefetch": OF_SLICES,
    },
    "writing": {"writing.append": (), "writing.extend": (), "writing.vector_append": (MASSIVE,)},
    "views": {"views.eight_views": (LATENT,), "views.epochs": (VECTOR, SAC, MASSIVE)},
    "frames": {"frames.memory": (), "frames.returns": (), "frames.writing": ()},
    "rollouts": {
        "rollouts.transfer_queue": (),
        "rollouts.memory": (),
        "acknowledgements.durable": (),
    },
    "stalls": {"stalls.stalls": ()},
    "recovery": {"durability.recovery": (), "durability.small_records": ()},
    "gateway": {"gateway.gateway": OF_SLICES},
    "scale": {"scale.scale": (), "distance.distance": ()},
}
# These move tens of gigabytes or start crowds of clients, so they run only when asked for.
LONG = {
    "memory": {"memory.memory": OF_SLICES, "compression.compression": ()},
    "durability": {"durability.durable_extend": (), "durability.checkpoint": ()},
    "operating": {"operating.shards": (), "operating.metrics": ()},
    "crowds": {"crowds.writers": (), "crowds.mixed": ()},
    "growth": {"growth.growth": ()},
    "queue_growth": {"growth_of_queues.growth": ()},
}
GROUPS = USUAL | LONG
