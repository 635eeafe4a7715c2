package store

import (
	"encoding/json"
	"strings"
)

// A Holding is a call that holds a key, as its own process tells it.
type Holding struct {
	Owner  string `json:"owner"` // on several servers, without the attempt
	Method string `json:"method"`
	HeldMS int64  `json:"held_ms"`
}

// An Answer is a process's reply to a Question, after the letter "a".
type Answer struct {
	Process  string    `json:"process"`
	Key      []byte    `json:"key"`
	Holdings []Holding `json:"holdings"`
}

// Question returns the message that asks a process for its calls that hold key.
// The Answer comes on the channel of asker, which must have no colon.
func Question(asker, key string) string {
	return "q" + asker + ":" + key
}

// hear takes in a message on this process's channel. Its first letter is its kind.
func (v *server) hear(message string) {
	if message == "" {
		return
	}
	switch listener, text := v.listener, message[1:]; message[0] {
	case 'w':
		listener.Wake(text)
	case 'd':
		listener.Doubt(text)
	case 'p':
		listener.Probe(text)
	case 'q':
		asker, key, _ := strings.Cut(text, ":")
		answer, _ := json.Marshal(Answer{v.process.Name(), []byte(key), listener.Holdings(key)})
		v.process.Go(func() { // if this fails, the asker stops waiting
			_ = guard(func() error { return v.publish(key, ProcessChannel(asker), "a"+string(answer)) })
		})
	}
}

// publish sends a message through the master of key, even if hung methods have
// taken all of the application's connections.
func (v *server) publish(key, channel, message string) error {
	m := v.master
	if c := v.cluster; c != nil {
		node, err := c.client.MasterForKey(v.process.ctx, key)
		if err != nil {
			return err
		}
		m = c.master(node)
	}
	return m.connections.use(func(via link) error {
		return exec(v.process.ctx, via, "publish", channel, message).Err()
	})
}
