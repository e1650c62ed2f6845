"""`python -m peerd`."""

from peerd.cli.main import main

if __name__ == "__main__":
    main()
