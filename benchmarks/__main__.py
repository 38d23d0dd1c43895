"""``python -m benchmarks``. Worker processes cannot import this module, so it defines nothing."""

from benchmarks.features import main

if __name__ == "__main__":
    main()
