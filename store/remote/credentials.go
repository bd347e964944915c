package remote

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// credentials come from the AWS configuration, which can be read again. The SDK
// renews a role's or SSO's by itself, but keeps the keys from a file for ever.
type credentials struct {
	load    func(context.Context) (aws.Config, error)
	loading sync.Mutex
	current atomic.Pointer[aws.Config]
}

func newCredentials(first aws.Config, load func(context.Context) (aws.Config, error)) *credentials {
	c := &credentials{load: load}
	c.current.Store(&first)
	return c
}

// Retrieve implements aws.CredentialsProvider.
func (c *credentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	provider := c.current.Load().Credentials
	found, err := provider.Retrieve(ctx)
	if err != nil {
		return found, noCredentials(explainCredentials(provider, err))
	}
	return found, nil
}

// reload replaces the configuration that has failed, unless another request has
// done so. It reports false if the files cannot be read, as while they are being written.
func (c *credentials) reload(ctx context.Context, failed *aws.Config) bool {
	c.loading.Lock()
	defer c.loading.Unlock()
	if c.current.Load() != failed {
		return true
	}
	loaded, err := c.load(ctx)
	if err != nil {
		return false
	}
	c.current.Store(&loaded)
	return true
}

// noCredentials says why a request could not be signed.
type noCredentials string

func (e noCredentials) Error() string { return string(e) }

// explainCredentials never repeats the SDK's words, which may quote a program's output, secrets and all.
func explainCredentials(provider aws.CredentialsProvider, err error) string {
	var sources []aws.CredentialSource
	if p, ok := provider.(aws.CredentialProviderSource); ok {
		sources = p.ProviderSources()
	}
	comesFrom := func(kinds ...aws.CredentialSource) bool {
		return slices.ContainsFunc(sources, func(source aws.CredentialSource) bool { return slices.Contains(kinds, source) })
	}
	var service string
	if operation := innermostOperation(err); operation != nil {
		service = operation.ServiceID
	}
	request, unreached := errors.AsType[*url.Error](err)
	switch {
	case service == "ec2imds": // the last resort, when nothing is configured
	case unreached:
		return fmt.Sprintf("cannot reach the service that gives credentials (%v): check the network", request.Err)
	case service == "STS" && errorCode(err) != "":
		return fmt.Sprintf("cannot assume the role (%s): check its ARN, its trust policy and the credentials that ask for it", errorCode(err))
	case comesFrom(aws.CredentialSourceSSO, aws.CredentialSourceSSOLegacy):
		return "the SSO session is missing or has expired: run `aws sso login`"
	case comesFrom(aws.CredentialSourceLogin):
		return "the console session is missing or has expired: run `aws login`"
	case comesFrom(aws.CredentialSourceProcess):
		return "the profile's credential_process gave no credentials: run it yourself to see why"
	case comesFrom(aws.CredentialSourceSTSAssumeRoleWebID, aws.CredentialSourceProfileSTSWebIDToken, aws.CredentialSourceEnvVarsSTSWebIDToken):
		return "cannot read the web identity's token file: check its path"
	}
	return "found no usable AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
}
