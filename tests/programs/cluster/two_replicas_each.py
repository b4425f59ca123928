"""Under `run`, the script is one member of an exchange, and in its `spawn` each replica is."""

import pjrt_bridge as pb

if __name__ == "__main__":
    before = pb.all_gather(pb.process_index())
    inside = pb.spawn(pb.all_gather)
    print((before, inside, pb.all_gather(pb.process_index())))
