"""A user's script. Given a signal's name, it receives that in the middle of its second cell."""

import math
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from spikesim import Activation, Fixed, Model, Observer, Simulator, SphericalSGD, sweep

WAVE = Activation("wave", lambda x: math.sin(x), lambda x: math.cos(x))


class Tripwire(Observer):
    def observe(self, model, overlaps):
        # A variable of this script would make the armed run another experiment.
        if model.d == 20 and overlaps.step.max() > 100_000 and os.getenv("TRIPWIRE"):
            os.kill(os.getpid(), signal.Signals[os.environ.pop("TRIPWIRE")])
        return {"twice": 2 * overlaps.m1}


def build(d):
    optimizer = SphericalSGD(1e-6)
    return Simulator(Model(WAVE, d), Fixed(0.3), optimizer, steps=300_000, observers=[Tripwire()])


def run(**options):
    return sweep(build, {"d": [10, 20, 30, 40]}, replicas=3, seed=0, **options)


if __name__ == "__main__":
    from spikesim._run import pacing
    from spikesim._storage import writer
    from spikesim._sweep import scheduler

    pacing._GROWTH = 1  # short slices and tasks, and a part after each, however quick the machine
    scheduler.TASK_SECONDS = scheduler._SECONDS_PER_WORKER = 0
    writer.FIRST_SAVE_SECONDS = writer.INCREMENT_SECONDS = writer.PATIENCE = 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    os.environ["TRIPWIRE"] = sys.argv[1]
    run(out=sys.argv[2], executor=ThreadPoolExecutor(1))
