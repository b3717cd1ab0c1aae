"""An audit's folder."""

from recgap_core.drawing.folder import Folder

TABLES = ("circuits", "scores", "verdicts", "misranked", "repairs", "differences")
FOLDER = Folder("audit", "audit.html", TABLES, unlisted=TABLES)
prepare_folder = FOLDER.prepare
