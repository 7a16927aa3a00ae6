"""`python -m fenchelsvm` is the command line."""

from fenchelsvm.cli import main

if __name__ == "__main__":
    main()
