"""Close ctrflow's own Prefect servers to other users and to web pages. Whoever can call one can run code."""

import secrets
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.files import atomic
from ctrflow.locks import locked

OWNER_ONLY = 0o600


def login_file(project: Project) -> Path:
    return project.state / "prefect-login"


def project_login(project: Project) -> str:
    """`name:password`, made once for the project."""
    path = login_file(project)
    with locked(project.state / "login.lock"):
        if not path.exists():
            with atomic(path) as draft:
                draft.touch(OWNER_ONLY)
                draft.write_text(f"ctrflow:{secrets.token_urlsafe(32)}\n")
    path.chmod(OWNER_ONLY)  # A copy of the project may have lost the mode.
    return path.read_text().strip()


def guards(login: str) -> dict[str, str]:
    """Prefect's settings for a server and its clients. They go by the environment, which other users can't read."""
    return {
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_API_AUTH_STRING": login,
        # The UI is on the server's own origin, so no other needs a way in. No page can have this one.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "http://ctrflow.invalid",
        "PREFECT_SERVER_CSRF_PROTECTION_ENABLED": "true",
    }
