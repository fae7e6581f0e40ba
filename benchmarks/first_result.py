"""The process that `starting.py` times. It imports nothing that a user's script would not.

Its arguments are a runtime, a thread count, and a pickled list of models' paths and inputs. Once it
has a result from each model, it prints its peak memory in kB.
"""

import pickle
import sys

from benchmarks.peers import PEERS, Model, session_of


def main(runtime: str, threads: int, job: str) -> None:
    with open(job, "rb") as file:
        models = [Model(*fields) for fields in pickle.load(file)]
    held = []
    for model in models:
        if runtime in PEERS:
            held.append(run := PEERS[runtime](model, threads))
            run()
            continue
        import relay_lite as relay

        if model.path.endswith(".rlx"):
            relay.set_num_threads(threads)
            held.append(exe := relay.load(model.path))
            exe(**model.inputs)
            assert not exe.was_recompiled
        else:
            held.append(session := session_of(relay, model.path, threads))
            session.run(None, model.inputs)
    with open("/proc/self/status") as status:
        print(next(line.split()[1] for line in status if line.startswith("VmHWM")), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
