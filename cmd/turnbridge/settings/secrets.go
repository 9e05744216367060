package settings

import (
	"regexp"
	"strings"
)

// The match runs to the last @, since a password may hold one unescaped.
var userinfo = regexp.MustCompile(`(://)[^\s/]*@`)

// Redact removes URL credentials, and the settings' own secrets, from text that
// is about to be shown or logged. The receiver may be nil.
func (s *Settings) Redact(text string) string {
	if s != nil {
		secrets := []string{s.ProviderKey, s.CodexEndpointToken}
		for server := range strings.SplitSeq(s.NatsURL, ",") {
			if at := strings.LastIndexByte(server, '@'); at >= 0 {
				_, user, hasScheme := strings.Cut(server[:at], "://")
				if !hasScheme {
					user = strings.TrimSpace(server[:at])
				}
				text = strings.ReplaceAll(text, user+"@", "***@")
			}
		}
		for _, secret := range secrets {
			// A placeholder such as "x" would otherwise be struck from every word.
			if len(secret) >= 8 {
				text = strings.ReplaceAll(text, secret, "***")
			}
		}
	}
	return userinfo.ReplaceAllString(text, "$1***@")
}
