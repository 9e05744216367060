package bus

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/settings"
	"github.com/turnbridge/turnbridge/test/assert"
	"github.com/turnbridge/turnbridge/test/natstest"
)

func TestACredentialsFile(t *testing.T) {
	key := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(kind)
		assert.OK(t, err)
		public, err := pair.PublicKey()
		assert.OK(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, issuer nkeys.KeyPair) string {
		token, err := claims.Encode(issuer)
		assert.OK(t, err)
		return token
	}
	credsFrom := func(account nkeys.KeyPair) settings.Path {
		user, id := key(nkeys.PrefixByteUser)
		seed, err := user.Seed()
		assert.OK(t, err)
		text, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(id), account), seed)
		assert.OK(t, err)
		path := filepath.Join(t.TempDir(), "user.creds")
		assert.OK(t, os.WriteFile(path, text, 0o600))
		return settings.Path(path)
	}
	operator, operatorID := key(nkeys.PrefixByteOperator)
	account, accountID := key(nkeys.PrefixByteAccount)
	accounts := &server.MemAccResolver{}
	assert.OK(t, accounts.Store(accountID, sign(jwt.NewAccountClaims(accountID), operator)))
	bus := natstest.New(t, natstest.Tweak(func(o *server.Options) {
		o.JetStream, o.TrustedKeys, o.AccountResolver, o.AuthTimeout = false, []string{operatorID}, accounts, patience.Seconds()
	}))

	s := &settings.Settings{NatsURL: bus.URL(), NatsCreds: credsFrom(account)}
	c, err := Dial(s, nats.Timeout(patience))
	assert.OK(t, err)
	defer c.Close()
	if !slices.Contains(c.SecretFiles, string(s.NatsCreds)) {
		t.Errorf("the secret files are %q", c.SecretFiles)
	}
	stranger, _ := key(nkeys.PrefixByteAccount)
	s.NatsCreds = credsFrom(stranger)
	if _, err := Dial(s, nats.Timeout(patience)); !errors.Is(err, ErrConnect) || !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("with an unknown account's user, Dial gives %v", err)
	}
}
