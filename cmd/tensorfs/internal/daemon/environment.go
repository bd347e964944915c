package daemon

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// placeVariables decide which server a remote's URL leads to.
var placeVariables = []string{
	"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE",
	"AWS_REGION", "AWS_DEFAULT_REGION", "AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT",
	"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_STS", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
}

// harmlessVariables are the others that are known to hold no secret.
var harmlessVariables = []string{
	"AWS_CA_BUNDLE", "AWS_EC2_METADATA_DISABLED", "AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME", "AWS_WEB_IDENTITY_TOKEN_FILE",
	"AWS_REQUEST_CHECKSUM_CALCULATION", "AWS_RESPONSE_CHECKSUM_VALIDATION",
}

func isProxyVariable(name string) bool {
	return slices.Contains([]string{"http_proxy", "https_proxy", "no_proxy"}, strings.ToLower(name))
}

func isRemoteSetting(setting string) bool {
	name, _, _ := strings.Cut(setting, "=")
	return strings.HasPrefix(name, "AWS_") || isProxyVariable(name)
}

// RemoteEnvironment returns the variables by which this process would reach a remote, in a form that holds in any other.
func RemoteEnvironment() (settings []string) {
	values := map[string]string{}
	for _, setting := range os.Environ() {
		if name, value, _ := strings.Cut(setting, "="); isRemoteSetting(setting) {
			values[name] = value
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		values["AWS_CONFIG_FILE"] = cmp.Or(values["AWS_CONFIG_FILE"], filepath.Join(home, ".aws/config"))
		values["AWS_SHARED_CREDENTIALS_FILE"] = cmp.Or(values["AWS_SHARED_CREDENTIALS_FILE"], filepath.Join(home, ".aws/credentials"))
	}
	values["AWS_CA_BUNDLE"] = cmp.Or(values["AWS_CA_BUNDLE"], os.Getenv("SSL_CERT_FILE"))
	for name, value := range values {
		if value == "" {
			continue
		}
		if strings.HasSuffix(name, "_FILE") || name == "AWS_CA_BUNDLE" {
			if absolute, err := filepath.Abs(value); err == nil {
				value = absolute
			}
		}
		settings = append(settings, name+"="+value)
	}
	slices.Sort(settings)
	return settings
}

// WithoutSecrets returns what may be written down of a RemoteEnvironment. When that is added to another one, it leads to the same server.
func WithoutSecrets(settings []string) (kept []string) {
	for _, name := range placeVariables {
		kept = append(kept, name+"=")
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		hasPassword := strings.Contains(value, "@")
		if at := slices.Index(placeVariables, name); at >= 0 {
			kept[at] = setting
		} else if slices.Contains(harmlessVariables, name) || isProxyVariable(name) && !hasPassword {
			kept = append(kept, setting)
		}
	}
	return kept
}
