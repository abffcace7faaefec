"""Thin files where they lie: plan from a scan of the disk, make every new file, then swap."""

from kpack.commands.thin.in_place.changes import Change, prepare_changes
from kpack.commands.thin.in_place.commit import commit
from kpack.commands.thin.in_place.survey import Survey, survey_disk
from kpack.commands.thin.options import ThinOptions
from kpack.diagnostics.notices import Notice, in_report_order, notice
from kpack.output.replacing import Stage
from kpack.scan.disk import Disk


def thin_in_place(
    disk: Disk, stage: Stage | None, options: ThinOptions
) -> tuple[Survey, list[Change], tuple[Notice, ...]]:
    """Thin what `disk` holds. With no `stage`, only work out what would change."""
    survey = survey_disk(disk, options)
    # Making the new files can take minutes, so what is known already is refused first.
    options.gate.refuse(one for one in survey.notices if one.severity == "refused")
    changes, changed_meanwhile = prepare_changes(survey, stage, options)
    notices = [*survey.notices, *changed_meanwhile]
    for change in changes:
        notices += change.notices
        if change.part.package is None and (change.new_files or change.removed):
            message = (
                "if a package manager installed these files, its checksums no longer match;"
                " to reinstall or upgrade brings the full files back"
            )
            notices.append(notice("stale-checksums", message))
    options.gate.refuse(notices)
    if stage:
        commit(survey, changes, stage)
    return survey, changes, in_report_order(notices)
