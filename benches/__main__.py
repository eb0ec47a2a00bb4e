import sys

from benches._cli import main

sys.exit(main(sys.argv[1:]))
