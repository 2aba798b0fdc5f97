"""`python -m jaxreplica`."""

from jaxreplica.cli import main

if __name__ == "__main__":
    main()
