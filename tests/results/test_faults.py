import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxreplica
from jaxreplica._backend.atomic import replacing
from jaxreplica.results import check_destination

SAMPLES = Path(__file__).parent / "samples"
DATA = xr.Dataset({"energy": ("alpha", [1.0, 2.0])}, {"alpha": [0.5, 1.0]})


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_a_truncated_file_is_refused_wherever_it_is_cut(suffix, tmp_path):
    content = (SAMPLES / f"format-1{suffix}").read_bytes()
    path = tmp_path / f"cut{suffix}"
    for length in range(0, len(content) - 2, len(content) // 60):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"cannot read .*cut.*(truncated|empty|cut short)"):
            jaxreplica.load(path)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    text = (SAMPLES / "format-1.csv").read_text().replace('""format_version"":1', '""format_version"":99')
    (tmp_path / "r.csv").write_text(text)
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        jaxreplica.load(tmp_path / "r.csv")


def test_foreign_and_missing_files_are_named(tmp_path):
    DATA.to_netcdf(tmp_path / "r.nc", engine="h5netcdf")
    DATA.to_dataframe().to_csv(tmp_path / "r.csv")
    for name in ("r.nc", "r.csv"):
        with pytest.raises(ValueError, match="jaxreplica did not write it"):
            jaxreplica.load(tmp_path / name)
    with pytest.raises(FileNotFoundError, match=r"cannot read .*absent\.nc"):
        jaxreplica.load(tmp_path / "absent.nc")


def test_bad_destinations_are_named(tmp_path):
    (tmp_path / "folder.nc").mkdir()
    with pytest.raises(ValueError, match=r"must end in \.nc"):
        jaxreplica.save(DATA, tmp_path / "r.txt")
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        jaxreplica.save(DATA, tmp_path / "absent" / "r.nc")
    with pytest.raises(IsADirectoryError, match="not a file"):
        jaxreplica.save(DATA, tmp_path / "folder.nc")


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_a_failed_save_leaves_the_older_file_alone(suffix, tmp_path):
    path = tmp_path / f"r{suffix}"
    jaxreplica.save(DATA, path)
    with pytest.raises(ValueError, match="attributes must be"):
        jaxreplica.save(DATA.assign_attrs(function=print), path)
    xr.testing.assert_identical(jaxreplica.load(path), DATA)
    assert list(tmp_path.iterdir()) == [path]


def test_saving_again_follows_a_link_and_keeps_permissions(tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.touch(mode=0o600)
    link.symlink_to(target)
    jaxreplica.save(DATA, link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    xr.testing.assert_identical(jaxreplica.load(target), DATA)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (DATA.isel(alpha=[]), "no points"),
        (DATA * 1j, "complex128"),
        (xr.Dataset(coords={"a": np.arange(10**5), "b": np.arange(10**5)}), "10,000,000,000 rows"),
        (DATA.rename(energy="jaxreplica_row"), "rename it"),
    ],
)
def test_what_a_csv_cannot_hold_is_refused(data, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        jaxreplica.save(data, tmp_path / "r.csv")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_file_is_never_open_to_more_people_while_it_is_replaced(mode, tmp_path):
    (path := tmp_path / "r.nc").touch()
    path.chmod(mode)
    with replacing(path) as temporary:
        assert temporary.stat().st_mode & 0o077 == 0
    assert path.stat().st_mode & 0o777 == mode


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can make a file of another group")
@pytest.mark.parametrize("allowed", [True, False])
def test_a_group_is_kept_or_else_loses_its_rights(allowed, tmp_path, monkeypatch):
    (path := tmp_path / "r.nc").touch(0o640)
    os.chown(path, 1234, 4321)
    if not allowed:
        monkeypatch.setattr(os, "chown", lambda *arguments: None)
    jaxreplica.save(DATA, path)
    kept = (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777)
    assert kept == ((1234, 4321, 0o640) if allowed else (0, os.getegid(), 0o600))


def test_a_write_that_must_fail_is_known_beforehand(tmp_path):
    with pytest.raises(OSError, match="too long"):
        check_destination(tmp_path / f"{'r' * 300}.nc")
    with pytest.raises(OSError, match="cannot fit"):
        check_destination(tmp_path / "r.nc", numbers=10**18)
    assert not list(tmp_path.iterdir())
