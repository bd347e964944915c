package repo

// WaitingFile lists the packs that gc has yet to delete. Without it they only wait longer.
const WaitingFile = stagingDir + "/waiting"
