package link

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
)

const claimsDir = "claims"

// Claim says which store may write to a backup. It is the name of an object there, and that with the highest Number counts.
type Claim struct {
	Number int `json:"number"`
	// Store is the identity of a store's directory, which its copies do not share.
	Store string `json:"store"`
}

func (c Claim) path() string { return fmt.Sprintf("%s/%06d-%s", claimsDir, c.Number, c.Store) }

var claimPath = regexp.MustCompile(`^` + claimsDir + `/(\d{6})-([0-9a-f]+\.[0-9a-f]+)$`)

// Claims returns those with the highest number. There are none where no backup
// is, and several only while stores race, all of which then withdraw.
func (p *Place) Claims(ctx context.Context) (highest []Claim, err error) {
	objects, err := p.List(ctx, claimsDir+"/")
	for name := range objects {
		match := claimPath.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		number, _ := strconv.Atoi(match[1]) // it has six digits
		if len(highest) == 0 || number > highest[0].Number {
			highest = []Claim{{number, match[2]}}
		} else if number == highest[0].Number {
			highest = append(highest, Claim{number, match[2]})
		}
	}
	return highest, err
}

// Owner returns the claim that counts, whose Store is "" while there are several. It takes a place
// without any for one that cannot be reached, as that is what a disk shows while it is not mounted.
func (p *Place) Owner(ctx context.Context) (Claim, error) {
	switch claims, err := p.Claims(ctx); {
	case err != nil:
		return Claim{}, err
	case len(claims) == 0:
		return Claim{}, Unreachable(p.String(), errors.New("there is no backup there (is its disk mounted?)"))
	case len(claims) > 1:
		return Claim{Number: claims[0].Number}, nil
	default:
		return claims[0], nil
	}
}

// MakeClaim fails, and leaves no trace, if another store makes one at the same time. about is for people.
func (p *Place) MakeClaim(ctx context.Context, c Claim, about string) error {
	write := func() error { return p.bucket.Write(ctx, Top+c.path(), []byte(about+"\n")) }
	if err := p.change(ctx, c.path(), write); err != nil {
		return err
	}
	if owner, err := p.Owner(ctx); owner == c || err != nil {
		return err
	}
	return errors.Join(fmt.Errorf("another store is claiming %v at the same time", p), p.Delete(ctx, c.path()))
}

// About describes the store that has made a claim.
func (p *Place) About(ctx context.Context, c Claim) string {
	size, err := p.Size(ctx, c.path())
	if err == nil && size > 1 {
		if text, err := p.Read(ctx, c.path(), min(size-1, 400)); err == nil {
			return "the store " + string(text)
		}
	}
	return "another store"
}
