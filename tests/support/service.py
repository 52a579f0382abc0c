"""A slow, flaky service on loopback, and a client of it.

It takes a number on a line and, after a delay, answers with its double. Every `FAILS_ONE_IN`th call gets "busy". Each
number that it answers is appended to a file.
"""

import asyncio
import contextlib
import itertools
import subprocess
import sys

DELAY, FAILS_ONE_IN = 0.2, 20


@contextlib.contextmanager
def service(log):
    """Gives its port. It has a process of its own, so that it takes no time from its client's."""
    with subprocess.Popen([sys.executable, "-P", __file__, str(log)], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


async def ask(port, number):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(b"%d\n" % number)
        return {"number": number, "answer": int(await reader.readline())}


async def _serve(log):
    calls = itertools.count(1)

    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, ValueError):  # the client was killed
            number, is_busy = int(await reader.readline()), next(calls) % FAILS_ONE_IN == 0
            await asyncio.sleep(DELAY)
            if not is_busy:
                print(number, file=log, flush=True)
            writer.write(b"busy\n" if is_busy else b"%d\n" % (2 * number))

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    with open(sys.argv[1], "a") as file:
        asyncio.run(_serve(file))
