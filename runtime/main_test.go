package lock_test

import (
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis logs each dial that a test makes fail
	redistest.PlayRole(roles)
	redistest.Crowd()
	m.Run()
}
