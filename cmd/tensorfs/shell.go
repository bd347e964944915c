package main

import (
	"os"
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w@+=:,./-]+$`)

// shellLine quotes a command so that it can be pasted.
func shellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; printable(word) != word { // a shell reads the escapes that it is printed with
			quoted[i] = "$'" + printable(strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(word)) + "'"
		} else if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// commandWithStore returns this process's command line, with the store named.
func commandWithStore(dir string) string {
	return shellLine(append([]string{os.Args[0], "--store", dir}, os.Args[1:]...))
}
