package policy

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

var untilFields = []string{"daemonSets", "csiDrivers", "when", "timeout", "onTimeout", "again"}

// Until says when a rule's taints come off a node. Every part that is set must hold.
type Until struct {
	// DaemonSets holds NAMESPACE/NAME.
	DaemonSets, CSIDrivers []string
	When                   *when.Condition
	// Timeout is 0 if there is none.
	Timeout         time.Duration
	RemoveOnTimeout bool
	AgainOnReboot   bool
}

// Watches reports whether there is an until, and it waits for something outside the Node.
func (u *Until) Watches() bool { return u != nil && len(u.DaemonSets)+len(u.CSIDrivers) > 0 }

// Adapt returns what the rule makes of wants: with until, a taint is given once.
func (r *Rule) Adapt(wants []Want) []Want {
	if r.Until == nil {
		return wants
	}
	wants = slices.Clone(wants)
	for i, w := range wants {
		wants[i].Once = !IsLabel(w.Mark)
	}
	return wants
}

func readUntil(v yamldoc.Value, team string) *Until {
	if !v.Exists() {
		return nil
	}
	var f fields
	u := &Until{}
	sound := v.Sound(func() {
		f = v.Fields(untilFields...)
		EachText(f["daemonSets"], func(item yamldoc.Value, text string) {
			if namespace, name, _ := strings.Cut(text, "/"); len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
				item.Errorf("invalid DaemonSet %s; write NAMESPACE/NAME", plaintext.Quote(text))
			}
			u.DaemonSets = append(u.DaemonSets, text)
		})
		EachText(f["csiDrivers"], func(item yamldoc.Value, text string) {
			if len(validation.IsDNS1123Subdomain(strings.ToLower(text))) > 0 {
				item.Errorf("invalid CSI driver %s; write its name, such as ebs.csi.aws.com", plaintext.Quote(text))
			}
			u.CSIDrivers = append(u.CSIDrivers, text)
		})
		u.When = readCondition(f["when"], team)
	})
	if sound && u.When == nil && len(u.DaemonSets)+len(u.CSIDrivers) == 0 {
		v.Errorf("until waits for nothing: give it daemonSets, csiDrivers or when")
	}
	u.Timeout = ReadPositiveDuration(f["timeout"], "timeout must be longer than 0; leave it out to wait for ever")
	u.RemoveOnTimeout, u.AgainOnReboot = f["onTimeout"].OneOf("Keep", "Remove") == "Remove", f["again"].OneOf("Never", "OnReboot") == "OnReboot"
	if f["onTimeout"].Exists() && !f["timeout"].Exists() {
		f["onTimeout"].Errorf("onTimeout has no effect without a timeout")
	}
	return u
}
