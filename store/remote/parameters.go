package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"golang.org/x/net/http/httpproxy"
)

// parameters is what follows the question mark of an S3 URL.
type parameters struct {
	endpoint, pathStyle        string
	region, profile            string
	anonymous, fips, dualStack bool
	uploadChecksums            aws.RequestChecksumCalculation
	role                       role
}

// role is an IAM role to assume.
type role struct {
	arn, sessionName, externalID, tokenFile string
	duration                                time.Duration
}

func parseParameters(query url.Values) (parameters, error) {
	var p parameters
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if err := p.set(name, query.Get(name)); err != nil {
			return p, fmt.Errorf("parameter %q: %w", name, err)
		}
	}
	switch {
	case p.role.arn == "" && p.role != role{}:
		return p, errors.New("it says how to assume a role, but not which: add role=ARN")
	case p.role.arn != "" && p.anonymous:
		return p, errors.New("an anonymous client cannot assume a role: remove role or anonymous")
	case p.role.tokenFile != "" && p.role.externalID != "":
		return p, errors.New("a web identity has no external ID: remove role_external_id or web_identity_token_file")
	}
	return p, nil
}

func (p *parameters) set(name, value string) (err error) {
	switch name {
	case "endpoint":
		p.endpoint = value
	case "use_path_style":
		p.pathStyle = value
	case "region":
		p.region = value
	case "profile":
		p.profile = value
	case "anonymous":
		p.anonymous, err = parseBool(value)
	case "fips":
		p.fips, err = parseBool(value)
	case "dualstack":
		p.dualStack, err = parseBool(value)
	case "role":
		p.role.arn = value
		if !strings.HasPrefix(value, "arn:") {
			return badValue(value, "an ARN such as arn:aws:iam::123456789012:role/NAME")
		}
	case "role_session_name":
		p.role.sessionName = value
	case "role_external_id":
		p.role.externalID = value
	case "web_identity_token_file":
		p.role.tokenFile = value
	case "role_duration":
		if p.role.duration, err = time.ParseDuration(value); err != nil {
			return badValue(value, "a duration such as 1h")
		}
	case "request_checksum_calculation":
		p.uploadChecksums, err = parseWhen(value)
	default:
		return errors.New("it is unknown: the usual ones are endpoint, region, profile, anonymous and role")
	}
	return err
}

func badValue(value, wanted string) error {
	return fmt.Errorf("%q is not valid: write %s", value, wanted)
}

func parseBool(value string) (bool, error) {
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, badValue(value, "true or false")
	}
	return on, nil
}

func parseWhen(value string) (aws.RequestChecksumCalculation, error) {
	switch strings.ToLower(value) {
	case "when_supported":
		return aws.RequestChecksumCalculationWhenSupported, nil
	case "when_required":
		return aws.RequestChecksumCalculationWhenRequired, nil
	}
	return 0, badValue(value, "when_supported or when_required")
}

// loadConfig reads the AWS variables and files, which the parameters override. It makes no request.
func (p parameters) loadConfig(ctx context.Context) (aws.Config, error) {
	loaded, err := config.LoadDefaultConfig(ctx, p.override)
	if err != nil || p.role.arn == "" {
		return loaded, err
	}
	if loaded.Region == "" {
		return loaded, errors.New("assuming a role needs a region: add region=NAME, or set AWS_REGION")
	}
	loaded.Credentials = aws.NewCredentialsCache(p.role.provider(sts.NewFromConfig(loaded)))
	return loaded, nil
}

func (p parameters) override(o *config.LoadOptions) error {
	// net/http reads the proxy variables once, and a daemon has others for each mount.
	proxy := httpproxy.FromEnvironment().ProxyFunc()
	o.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.Proxy = func(request *http.Request) (*url.URL, error) { return proxy(request.URL) }
	})
	o.Region = p.region
	o.SharedConfigProfile = p.profile
	o.RequestChecksumCalculation = p.uploadChecksums
	if p.anonymous {
		o.Credentials = aws.AnonymousCredentials{}
	}
	if p.fips {
		o.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
	}
	if p.dualStack {
		o.UseDualStackEndpoint = aws.DualStackEndpointStateEnabled
	}
	if p.role.arn == "" { // the role parameter's requests follow AWS_RETRY_MODE instead
		o.Retryer = credentialRetryer
	}
	return nil
}

// credentialRetryer repeats failed requests for credentials. Those for objects are the store's to repeat.
func credentialRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) { o.RateLimiter = ratelimit.None })
}

func (r role) provider(client *sts.Client) aws.CredentialsProvider {
	if r.tokenFile != "" {
		token := stscreds.IdentityTokenFile(r.tokenFile)
		return stscreds.NewWebIdentityRoleProvider(client, r.arn, token, func(o *stscreds.WebIdentityRoleOptions) {
			o.RoleSessionName, o.Duration = r.sessionName, r.duration
		})
	}
	return stscreds.NewAssumeRoleProvider(client, r.arn, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName, o.Duration = r.sessionName, r.duration
		if r.externalID != "" {
			o.ExternalID = &r.externalID
		}
	})
}
