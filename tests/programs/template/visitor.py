"""Knocks at a kept template's address as a caller would, without the caller's own check of it.

Usage: visitor.py ADDRESS [USER_ID]. Prints whether the template let it in.
"""

import os
import select
import socket
import sys

if len(sys.argv) > 2:
    os.setuid(int(sys.argv[2]))
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
    connection.connect("\0" + sys.argv[1])
    was_turned_away = select.select([connection], [], [], 60 if "STRANGER" in os.environ else 1)[0]
    print(not was_turned_away)
