import sys

from pjrt_bridge._cli.main import main

sys.exit(main())
