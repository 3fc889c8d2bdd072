"""Vector files, steercurve's and other tools'."""

from steercurve.vectors.formats.provenance import provenance_findings
from steercurve.vectors.formats.read import FORMATS, load_vector, read_vector
from steercurve.vectors.formats.vector_file import VectorFile

__all__ = ["FORMATS", "VectorFile", "load_vector", "provenance_findings", "read_vector"]
