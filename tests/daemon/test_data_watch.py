"""What counts as a change of a folder of data."""

from peerd.config.home import Home
from peerd.daemon.supervisor import DataWatch


async def test_a_folder_changes_with_any_file_in_it_but_not_with_the_home(tmp_path):
    home, cats = Home(tmp_path / "home"), tmp_path / "cats"
    home.cache.mkdir(parents=True)
    cats.mkdir()
    (cats / "loop").symlink_to(tmp_path)
    (cats / "1.png").write_bytes(b"1")
    watch = DataWatch(home, str(tmp_path))
    for change in (
        lambda: (cats / "1.png").write_bytes(b"22"),
        lambda: (cats / "1.png").rename(cats / "2.png"),
        lambda: (cats / "2.png").unlink(),
    ):
        await watch.worker_starts(has_trained=False)
        home.round_log.touch()
        assert not await watch.has_changed()
        change()
        assert await watch.has_changed()
