"""Other names for the renderers in `report.audit`, which take either kind of report."""

from unswayed.report.audit import audit_page, audit_text

ball_page = audit_page
ball_text = audit_text
