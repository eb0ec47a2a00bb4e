import sys

from benches._cli import main

sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a locale may lack a name's letters
sys.exit(main(sys.argv[1:]))
