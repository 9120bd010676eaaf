import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` searches the working folder first, where a user's zoo.py or datasets.py would hide ours.
    if not sys.flags.safe_path and Path(sys.path[0]) != Path(__file__).parent.parent:
        sys.path.append(sys.path.pop(0))

    from hand_bench.cli.shell import main

    main()
