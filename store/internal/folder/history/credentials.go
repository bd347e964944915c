package history

import "regexp"

// credential matches the names under which tools keep them, often beside their models.
var credential = regexp.MustCompile(`(^|/)(token|stored_tokens|id_(ed25519|ecdsa|rsa)|\.env(\.[^/]+)?|\.netrc|\.git-credentials|\.pypirc|kaggle\.json|\.aws/credentials)$`)

// IsCredential reports whether a file's path keeps it out of every version and backup.
func IsCredential(path string) bool { return credential.MatchString(path) }
