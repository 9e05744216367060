package profile

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"strconv"

	"github.com/turnbridge/turnbridge/bridge/paths"
)

const (
	checkoutsDir = "checkouts"
	shelfDepth   = 8
	shelfWidth   = 4
)

// Shelf returns the directory, relative to StateDir, to put a session's checkout in.
//
// Codex hides only paths that are named when a job starts, and none above the
// job's own. Side by side in one directory, checkouts would need a rule each,
// and later ones would have none. In a tree of directories chosen by the
// session's digest, 24 rules hide them all, present and future.
func Shelf(session string) string {
	dir := checkoutsDir
	sum := sha256.Sum256([]byte(session))
	for _, b := range sum[:shelfDepth] {
		dir = filepath.Join(dir, strconv.Itoa(int(b%shelfWidth)))
	}
	return dir
}

// fillShelves makes the branches beside the session's shelf, so that they can be hidden.
func (p *Profile) fillShelves(req Request) error {
	shelf := filepath.Join(p.config.StateDir, Shelf(req.Session))
	if !paths.Below(shelf, req.Root) {
		return nil
	}
	for _, dir := range lineage(shelf)[1 : shelfDepth+1] {
		for i := range shelfWidth {
			if err := os.MkdirAll(filepath.Join(dir, strconv.Itoa(i)), 0o700); err != nil {
				return err
			}
		}
	}
	return nil
}
