"""What a run says to its reader."""

from steercurve.reporting.checks import evidence_tables


def told(run):
    """The three lines, the evidence and the findings, as one text."""
    cells = [cell for table in evidence_tables(run) for row in table.rows for cell in row]
    return " ".join([*run.verdict.summary, *cells, *(finding.message for finding in run.verdict.findings)])
