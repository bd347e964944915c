//go:build !linux

package writers

import "os"

func acquire(*os.File) error { return Unknown("only Linux can tell") }

func exclude(*os.File) bool { return false }

func isHeld(*os.File, bool) bool { return false }

func release(*os.File) {}
