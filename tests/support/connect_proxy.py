"""An HTTP proxy that allows CONNECT to one server: connect_proxy.py PORT HOST:PORT."""

import asyncio
import contextlib
import sys


async def copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def main(port, allowed):
    async def tunnel(reader, writer):
        request = (await reader.readuntil(b"\r\n\r\n")).decode().split()
        if request[:2] != ["CONNECT", allowed]:
            writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection(*allowed.split(":"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    await (await asyncio.start_server(tunnel, port=port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
