"""The command line in forks of one process, since most of a small trace's time is start-up.

`warm_command.py SOCKET` serves until its input closes. `warm_command.py SOCKET ARGUMENT...` stands
for `profkit ARGUMENT...`, and imports as little as it can.
"""

import _socket
import marshal
import os
import sys

STREAMS = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
LONGEST_REQUEST = 2**17


def ask(path, arguments):
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(path)
    request = marshal.dumps((arguments, os.getcwd(), dict(os.environ)))
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, STREAMS)])
    os._exit(int(server.recv(8) or 255))


def serve(path):
    import gc
    import importlib
    import pkgutil
    import select
    import socket

    import profkit.cli
    from profkit.cli.startup import start_numpy

    start_numpy()
    for package in map(importlib.import_module, ("profkit.driver", "profkit.analysis")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in ("formats.chrome.reader", "formats.paddle.reader", "render.machine", "cli.output"):
        importlib.import_module(f"profkit.{name}")
    gc.freeze()
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(path)
    listener.listen()
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if os.fork():
                continue
            request, streams, *_ = socket.recv_fds(client, LONGEST_REQUEST, 3)
            arguments, folder, environment = marshal.loads(request)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            sys.argv = ["profkit", *arguments]
            try:
                profkit.cli.main()
            except SystemExit as stop:
                sys.stdout.flush()
                client.send(b"%d" % (stop.code or 0))
                os._exit(0)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        ask(sys.argv[1], sys.argv[2:])
    serve(sys.argv[1])
