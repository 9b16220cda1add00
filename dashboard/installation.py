import shutil
import sysconfig


def own_command() -> str:
    """The `tasklens` of this installation. A desktop client's PATH rarely has it."""
    return shutil.which("tasklens", path=sysconfig.get_path("scripts")) or "tasklens"
