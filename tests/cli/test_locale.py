import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.needs import require


def test_a_chinese_windows_users_day(tmp_path):
    """Elsewhere than on Linux, it runs in the system's own locale."""
    variables = os.environ | {"PYTHONUTF8": "0", "PYTHONWARNDEFAULTENCODING": "1"}
    if sys.platform == "linux":
        require(shutil.which("localedef") and Path("/usr/share/i18n/locales/zh_CN").exists(), "glibc's locale sources")
        subprocess.run(["localedef", "-i", "zh_CN", "-f", "GBK", tmp_path / "zh_CN.GBK"], check=True)
        variables |= {"LOCPATH": str(tmp_path), "LC_ALL": "zh_CN.GBK"}
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "run"]
    command = [sys.executable, "-m", "pytest", *options, Path(__file__).with_name("under_gbk.py")]
    done = subprocess.run(command, env=variables, capture_output=True, encoding="gbk", errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
