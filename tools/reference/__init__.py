"""Writes the manual's reference pages from the code that they describe.

Each page has a module here, and a template of the same name with its hand-written parts.
"""

from tools.reference import commands, job_keys, json_output


def pages() -> dict[str, str]:
    """Returns the text of each page, by its path within the manual."""
    return {
        "reference/commands.md": commands.page(),
        "reference/job-keys.md": job_keys.page(),
        "reference/json.md": json_output.page(),
    }
