// Package until takes a new node's taints off when what they wait for is there, and may bring them back after a reboot.
package until

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Behavior implements [policy.Behavior], [planner.Stepper] and [planner.Weakener].
type Behavior struct{}

// settings says when a rule's taints come off a node. Every part that is set must hold.
type settings struct {
	// daemonSets holds NAMESPACE/NAME.
	daemonSets, csiDrivers []string
	when                   *when.Condition
	// timeout is 0 if there is none.
	timeout                        time.Duration
	removeOnTimeout, againOnReboot bool
}

const parts = `{
	"daemonSets": {
		"description": "NAMESPACE/NAME of DaemonSets whose pod must be Ready on the node.", "$ref": "#/$defs/texts"
	},
	"csiDrivers": {"description": "Drivers that the node's CSINode must list.", "$ref": "#/$defs/texts"},
	"when": {"description": "A CEL expression over node that must be true.", "type": "string"},
	"timeout": {"$ref": "#/$defs/duration"},
	"onTimeout": {
		"description": "Keep the taints and report the node, or remove them.",
		"enum": ["Keep", "Remove"], "default": "Keep"
	},
	"again": {
		"description": "Whether a reboot brings the taints back.", "enum": ["Never", "OnReboot"], "default": "Never"
	}}`

var partNames = policy.FieldNames(parts)

// Name implements [policy.Behavior].
func (Behavior) Name() string { return "until" }

// Schema implements [policy.Behavior].
func (Behavior) Schema() string {
	return `{
	"until": {
		"description": "Give the taints to new nodes, and take them off when every part holds.", "type": "object",
		"anyOf": [{"required": ["daemonSets"]}, {"required": ["csiDrivers"]}, {"required": ["when"]}],
		"additionalProperties": false, "properties": ` + parts + `}}`
}

// Read implements [policy.Behavior].
func (Behavior) Read(d *policy.Draft) {
	v := d.Fields["until"]
	if !v.Exists() {
		return
	}
	s := read(d, v)
	d.Keep(s)
	d.EndedBy, d.GivesAgain, d.Timed = "until", s.againOnReboot, true
	d.Wants = d.Adapt(d.Wants)
	d.Needs.DaemonSets, d.Needs.CSINodes = s.daemonSets, len(s.csiDrivers) > 0
	if len(s.daemonSets)+len(s.csiDrivers) > 0 {
		d.Rights = append(d.Rights, policy.Right{Use: "until", Value: policy.RightToAwait})
	}
	d.Useless("releaseFor", "a taint with until is never put back")
	if !d.MayWant(func(policy.Want) bool { return true }) {
		d.Useless("until", "it has no taints")
	}
	if !s.againOnReboot {
		return
	}
	d.Reads.Add(when.ReadsOf("status.nodeInfo"))
	if slices.ContainsFunc(d.Wants, func(w policy.Want) bool { return w.Mark.Effect == corev1.TaintEffectNoExecute }) {
		v.Get("again").Errorf("again: OnReboot cannot go with NoExecute, " +
			"which would evict the node's pods at every reboot; use NoSchedule")
	}
}

func read(d *policy.Draft, v yamldoc.Value) *settings {
	var f map[string]yamldoc.Value
	s := &settings{}
	sound := v.Sound(func() {
		f = v.Fields(partNames...)
		policy.EachText(f["daemonSets"], func(item yamldoc.Value, text string) {
			namespace, name, _ := strings.Cut(text, "/")
			if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
				item.Errorf("invalid DaemonSet %s; write NAMESPACE/NAME", plaintext.Quote(text))
			}
			s.daemonSets = append(s.daemonSets, text)
		})
		policy.EachText(f["csiDrivers"], func(item yamldoc.Value, text string) {
			if len(validation.IsDNS1123Subdomain(strings.ToLower(text))) > 0 {
				item.Errorf("invalid CSI driver %s; write its name, such as ebs.csi.aws.com", plaintext.Quote(text))
			}
			s.csiDrivers = append(s.csiDrivers, text)
		})
		s.when = d.ReadWhen("until", f["when"])
	})
	if sound && s.when == nil && len(s.daemonSets)+len(s.csiDrivers) == 0 {
		v.Errorf("until waits for nothing: give it daemonSets, csiDrivers or when")
	}
	s.timeout = policy.ReadPositiveDuration(f["timeout"],
		"timeout must be longer than 0; leave it out to wait for ever")
	s.removeOnTimeout = f["onTimeout"].OneOf("Keep", "Remove") == "Remove"
	s.againOnReboot = f["again"].OneOf("Never", "OnReboot") == "OnReboot"
	if f["onTimeout"].Exists() && !f["timeout"].Exists() {
		f["onTimeout"].Errorf("onTimeout has no effect without a timeout")
	}
	return s
}

// Weakens implements [planner.Weakener]. A taint that no rule keeps on comes off once every until is over.
// With no until, only an allowed actor takes it off.
func (Behavior) Weakens(_ *policy.Rule, before, after planner.Demand, taint string) string {
	were, are := untilsIn(before), untilsIn(after)
	if len(are) == 0 || before.Winner("") != nil || after.Winner("") != nil {
		return ""
	}
	dropped := func(old *settings) bool { return !slices.ContainsFunc(are, old.endsNoLaterThan) }
	if len(were) == 0 || slices.ContainsFunc(were, dropped) {
		return "lets an until take " + taint + " off sooner"
	}
	return ""
}

func untilsIn(d planner.Demand) (all []*settings) {
	for _, stake := range d.Stakes {
		if s := policy.SettingsOf[settings](stake.Rule); s != nil {
			all = append(all, s)
		}
	}
	return all
}

// endsNoLaterThan reports whether s is sure to be over by the time that the other until is.
func (s *settings) endsNoLaterThan(other *settings) bool {
	timesOutSooner := other.removeOnTimeout && (!s.removeOnTimeout || other.timeout < s.timeout)
	skipsReboots := s.againOnReboot && !other.againOnReboot
	dropsWhen := s.when != nil && !s.when.Same(other.when)
	waitsForAll := sets.New(other.daemonSets...).HasAll(s.daemonSets...) &&
		sets.New(other.csiDrivers...).HasAll(s.csiDrivers...)
	return waitsForAll && !timesOutSooner && !skipsReboots && !dropsWhen
}
